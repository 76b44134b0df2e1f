"""Uses a time budget in rounds: select candidates, train the candidates, update the estimates, and repeat."""
