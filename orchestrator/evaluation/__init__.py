"""What a model is asked, where its answers rank the targets, and what that scores."""
