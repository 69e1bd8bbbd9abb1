"""What runs any pipeline: stages, workspaces, plans, the preflight and DVC."""
