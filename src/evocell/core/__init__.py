"""Types and helpers that depend on no other evocell package."""
