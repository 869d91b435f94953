"""A run: its plan, its records, and the Ray actors that do its work. Nothing else imports Ray."""
