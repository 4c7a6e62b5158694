"""Drawing the persons' traits, and the items' likelihood given them."""
