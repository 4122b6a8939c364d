//! Programs, the memory planner and the device interface of Ingot.
