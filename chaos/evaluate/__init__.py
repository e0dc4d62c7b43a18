"""From findings to a verdict, under the waivers, the gate and the baseline. Pure."""
