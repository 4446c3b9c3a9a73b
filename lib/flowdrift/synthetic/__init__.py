"""A seeded, synthetic access network whose apps update partway: for the demo and the tests."""
