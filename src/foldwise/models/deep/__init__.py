"""The estimator, training loop and Keras backend that networks and encoders share."""
