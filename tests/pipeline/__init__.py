"""The real pipeline in real time, on simulated services and stand-ins."""
