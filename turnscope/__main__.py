from turnscope.cli.main import main

main()
