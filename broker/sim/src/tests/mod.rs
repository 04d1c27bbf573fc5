mod cases;
mod groups;
mod key_checkers;
mod sabotage;
mod seeds;
mod zones;
