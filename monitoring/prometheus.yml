# Scrapes `turnscope ... --prometheus 9464`.
scrape_configs:
  - job_name: turnscope
    scrape_interval: 5s
    static_configs:
      - targets: [127.0.0.1:9464]
