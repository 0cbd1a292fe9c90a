"""Split screening, certified conjunctions and a fast trainer for gradient-boosted trees."""
