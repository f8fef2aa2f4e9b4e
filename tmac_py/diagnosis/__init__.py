"""Names the cause of a failure from logs, models, programs and configs: `tmac doctor`, and validation too."""
