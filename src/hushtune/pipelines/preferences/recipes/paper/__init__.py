"""The paper recipe: DPPrefSyn's DP-PCA, DP-KMeans and DP-SGD. Start with `recipe.py`."""
