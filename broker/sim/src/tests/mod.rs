mod cases;
mod groups;
mod key_checkers;
mod mixed_checkers;
mod sabotage;
mod seeds;
mod stream_checkers;
mod zones;
