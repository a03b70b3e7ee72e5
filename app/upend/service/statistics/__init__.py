"""Success rates, confidence intervals and paired comparisons."""
