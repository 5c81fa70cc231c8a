"""What the user's code gets in place of Keras and TensorFlow: it builds ops as it runs."""
