"""The pivoting policies and their observation builders."""
