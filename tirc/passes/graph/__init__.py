"""The passes that take graph functions down to explicit calls over planned memory."""
