"""The node tests that Ingot does not pass, by reason. These lists may only shrink."""

# Each of these must be refused with an error that says what is not supported.
REFUSED = {}

# Each of these must run, and differ from expected values that are not what its model defines.
DISPUTED = {}
