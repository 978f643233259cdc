"""Statistics, figures and reports from run directories."""
