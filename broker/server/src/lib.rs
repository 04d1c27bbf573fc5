//! Listeners, logins, links and the admin API.
