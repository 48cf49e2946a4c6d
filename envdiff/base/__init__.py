"""What every stage shares: errors, how values are held and spelled, limits, and a run's outputs as plain data."""
