"""The five papers' experiments, with each published figure or claim beside ours."""
