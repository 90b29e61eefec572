"""Predictions and outlier factors with ties, straight from their definitions."""

import numpy as np


def get_vote_weights(distances, k, weights="uniform", allowed=True):
    """(queries, rows): each row's weight, averaged over all the orders of the rows at equal distances."""
    distances = np.where(allowed, distances, np.inf)
    nearest = np.sort(distances, axis=1)[:, :k]
    if callable(weights):
        slot_weights = weights(nearest)
    elif weights == "distance":
        slot_weights = np.where(nearest[:, :1] == 0, nearest == 0, 1 / np.where(nearest == 0, 1, nearest))
    else:
        slot_weights = np.ones(nearest.shape)
    result = np.zeros(distances.shape)
    for slot in range(k):
        tied = (distances == nearest[:, slot, None]) & np.isfinite(distances)
        result += tied * slot_weights[:, slot, None] / np.maximum(1, tied.sum(axis=1, keepdims=True))
    return result


def get_means(vote_weights, targets):
    return (vote_weights / vote_weights.sum(axis=1, keepdims=True)) @ targets


def get_probabilities(vote_weights, labels):
    return get_means(vote_weights, labels[:, None] == np.unique(labels))


def get_outlier_factors(row_distances, query_distances, k):
    """Definitions 3 to 7 of Breunig et al., for the rows and for new queries."""

    def get_neighborhoods(distances):
        radii = np.sort(distances, axis=1)[:, k - 1]
        return radii, distances <= radii[:, None]

    def get_densities(distances):
        members = get_neighborhoods(distances)[1]
        return members.sum(axis=1) / np.where(members, np.maximum(distances, row_radii), 0).sum(axis=1)

    row_distances = row_distances + np.diag(np.full(len(row_distances), np.inf))
    row_radii = get_neighborhoods(row_distances)[0]
    return [
        get_means(get_neighborhoods(each)[1], get_densities(row_distances)) / get_densities(each)
        for each in (row_distances, query_distances)
    ]
