"""What a person reads: tables on standard output, progress and messages on standard error."""
