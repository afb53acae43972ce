"""sbx-eval: a model's score with a sandbox and without. docs/eval.md is its manual."""
