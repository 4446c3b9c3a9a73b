"""The last step of `infer`: predictions and labels to answers in context."""
