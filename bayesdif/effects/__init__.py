"""Pure array functions of item parameters: effects, totals, scores and decisions."""
