"""Makes torch ops of declarations, and runs them. Nothing here knows a particular op."""
