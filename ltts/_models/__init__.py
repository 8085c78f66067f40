"""Plain torch modules with their losses. They know nothing of scikit-learn or pandas."""
