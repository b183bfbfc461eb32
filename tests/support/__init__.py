"""What the tests share: references, problem generators and guarded memory."""
