"""What the studies of accuracy, of departures and of real data share."""
