-- The user's runs and the published ones together. Each version of `standard` ranks its own.

CREATE VIEW all_entries AS
SELECT
    *,
    (protocol_settings ->> 'version')::INTEGER AS protocol_version,
    coalesce(protocol_settings ->> 'norm', 'linf') AS norm,
    coalesce(protocol_settings ->> 'classes', 'both') AS classes,
    official AS ranked,
    min(scores['best_known']) OVER (PARTITION BY run_id, n) AS lowest_known
FROM (
    SELECT *, false AS published FROM main.entries
    UNION ALL
    SELECT *, true FROM published.entries
);

-- Runs that a board could not tell apart get the start of their id, beside the part that differs.
CREATE VIEW labels AS
SELECT
    run_id,
    published,
    model || CASE WHEN twins AND NOT other_defense THEN ' #' || run_id[:6] ELSE '' END AS model,
    defense || CASE WHEN other_defense THEN ' #' || run_id[:6] ELSE '' END AS defense
FROM (
    SELECT
        *,
        count(DISTINCT run_id) OVER alike > 1 AS twins,
        count(DISTINCT model_hash) OVER alike = 1 AND count(DISTINCT defense_hash) OVER alike > 1
            AS other_defense
    FROM all_entries
    WINDOW alike AS (PARTITION BY model, defense, dataset, protocol, protocol_version, eps, norm, classes, seed)
);

-- A published run that the user repeated has two rows, and takes one place.
CREATE VIEW leaderboard AS
SELECT
    CASE WHEN ranked THEN 1 + count(DISTINCT run_id) OVER (
        PARTITION BY ranked, dataset, images_hash, protocol_hash
        ORDER BY
            round(lowest_known, 9) DESC, round(scores['queries'], 9) DESC NULLS LAST,
            round(scores['transfer'], 9) DESC NULLS LAST, round(scores['edits'], 9) DESC NULLS LAST,
            round(scores['clean'], 9) DESC
        RANGE UNBOUNDED PRECEDING EXCLUDE GROUP
    ) END AS rank,
    labels.model, labels.defense, dataset, protocol, eps, seed, n,
    scores['worst_case'] AS worst_case,
    worst.low AS low, worst.high AS high, worst.real AS real, worst.fake AS fake,
    scores['best_known'] AS best_known,
    scores['clean'] AS clean,
    $attacks,
    inference_ms, flops, flags, weights, published, run_id, protocol_hash, protocol_version,
    norm, classes, clean_all, n_clean
FROM all_entries JOIN labels USING (run_id, published)
ORDER BY
    dataset, protocol, norm DESC, ranked DESC, protocol_version DESC, rank, best_known DESC NULLS LAST,
    apgd_w10 DESC NULLS LAST, clean DESC, labels.model, labels.defense, run_id, published;
