"""The nightly policy, model and training code, replayed in memory."""
