"""What every pipeline's report and Prefect pages share."""
