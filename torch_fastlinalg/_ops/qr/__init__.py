"""The QR factorisation."""
