"""Clients for services across a network. The pipeline and the probes share them."""
