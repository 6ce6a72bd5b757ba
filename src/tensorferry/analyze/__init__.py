"""Looking at models: checking a conversion, comparing, costs, splitting and reports."""
