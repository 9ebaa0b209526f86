"""What is behind `resumable.testing`. The library itself never imports it."""
