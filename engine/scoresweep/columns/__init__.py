"""From the columns of a table to plain arrays: checks, labels, scores and cohorts."""
