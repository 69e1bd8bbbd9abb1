"""What would leak, waste the budget or get round the cap is refused here, however the run was started."""
