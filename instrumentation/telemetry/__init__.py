"""Records as OpenTelemetry traces, and their export."""
