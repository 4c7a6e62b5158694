"""What is proposed for the parameters, given the persons' traits."""
