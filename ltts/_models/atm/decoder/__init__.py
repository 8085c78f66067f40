"""The per-step decoder, whose queries attend to the tokens of the ATM encoder."""
