-- The views of `aigibench query`, over the tables stored_runs and stored_images.

CREATE VIEW runs AS
SELECT * EXCLUDE (totals) FROM stored_runs;

-- Two processes that share a folder may have stored the same row twice.
CREATE VIEW images AS
SELECT * EXCLUDE (filename) FROM stored_images
QUALIFY row_number() OVER (PARTITION BY run_id, attack, position ORDER BY filename) = 1;

CREATE VIEW accuracy AS
SELECT run_id, model, defense, dataset, protocol, unnest(totals, recursive := true)
FROM stored_runs;

CREATE VIEW generators AS
SELECT
    run_id, model, defense, dataset, generator, attack,
    count(*) AS n,
    avg(correct) AS accuracy,
    avg(correct) FILTER (label = 0) AS real,
    avg(correct) FILTER (label = 1) AS fake
FROM images
JOIN (SELECT run_id, model, defense, dataset, attack, max(n) AS size FROM accuracy GROUP BY ALL)
    USING (run_id, attack)
WHERE position < size
GROUP BY ALL;

-- One row per run: at its official size if it got there, else at the largest with a worst case.
CREATE VIEW leaderboard AS
WITH sizes AS (
    SELECT
        run_id,
        n,
        map(list(attack), list(accuracy)) AS scores,
        any_value({'low': low, 'high': high, 'real': real, 'fake': fake})
            FILTER (attack = 'worst_case') AS worst
    FROM accuracy
    GROUP BY run_id, n
),
entries AS (
    SELECT *, coalesce(n = official_n AND worst IS NOT NULL, false) AS ranked
    FROM runs JOIN sizes USING (run_id)
    QUALIFY row_number() OVER (
        PARTITION BY run_id ORDER BY ranked DESC, worst IS NOT NULL DESC, n DESC
    ) = 1
)
SELECT
    CASE WHEN ranked THEN rank() OVER (
        PARTITION BY ranked, dataset, images_hash, protocol_hash ORDER BY scores['worst_case'] DESC
    ) END AS rank,
    model, defense, dataset, protocol, eps, seed, n,
    scores['worst_case'] AS worst_case,
    worst.low AS low, worst.high AS high, worst.real AS real, worst.fake AS fake,
    scores['best_known'] AS best_known,
    scores['clean'] AS clean,
    scores['pgd'] AS pgd, scores['cw'] AS cw, scores['aa'] AS aa, scores['fab'] AS fab,
    scores['square'] AS square, scores['adapt1'] AS adapt1, scores['adapt2'] AS adapt2,
    scores['adaptive'] AS adaptive,
    inference_ms, flags, run_id, protocol_hash
FROM entries
ORDER BY dataset, protocol, rank NULLS LAST, worst_case DESC NULLS LAST, clean DESC, run_id;
