"""The direct multi-step components: a linear map from the window to the horizon, and its corrections."""
