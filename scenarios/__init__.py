"""What a person touches: the command line, files, scenarios, reports and sweeps."""
