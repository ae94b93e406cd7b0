INSERT INTO counts VALUES ($user, 1) ON CONFLICT DO UPDATE SET visits = visits + 1;
SELECT user, visits FROM counts WHERE user = $user;
