"""Gates: checks on figures, with verdicts that allow for sampling noise."""
