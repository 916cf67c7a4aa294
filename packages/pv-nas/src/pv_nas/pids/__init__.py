"""The pipeline of PIDS and SHSADE-PIDS: their spaces, cost, predictor and objective."""
