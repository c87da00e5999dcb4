"""Best-quantile identification from one bit per pull or from full rewards, and its mean-based few-bit rivals."""
