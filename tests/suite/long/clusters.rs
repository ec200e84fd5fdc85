//! Failovers of clustered brokers and lock services.
