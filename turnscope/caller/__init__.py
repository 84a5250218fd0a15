"""The scripted caller that tests an agent, and the simulated network between them."""
